# Gives each service that carries the tag "lb" an AWS target group, with a task and a state of its own.
# With AWS's credentials in the environment:
#
#   VPC_ID=vpc-0123456789abcdef0 lockstep start

terraform_provider "aws" {
  region = "eu-west-1"
}

task_set "targets" {
  for_each "service" {
    tag = "lb"
  }

  module    = "./target-group"
  providers = ["aws"]
  variables = {
    vpc_id = env("VPC_ID")
  }

  # A target leaves the group with its instance. Once the service has been gone for this long, the empty group goes too.
  on_remove    = "destroy"
  remove_after = "10m"
}
