# Every .hcl and .json file in this folder is read, in name order.
# Check them with: lockstep doctor -config-dir /etc/lockstep

working_dir = "/var/lib/lockstep/sync-tasks"

# task {
#   name   = "web"
#   module = "/etc/lockstep/modules/web"
#
#   condition "services" {
#     names = ["web"]
#   }
# }
