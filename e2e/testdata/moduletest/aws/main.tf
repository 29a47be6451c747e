provider "aws" {
  region = "eu-west-1"
  endpoints {
    sts = "http://127.0.0.1:1"
    ec2 = "http://127.0.0.1:1"
  }
}

variable "services" {
  type = map(object({ name = string, address = string, port = number, tags = list(string) }))
}

data "aws_vpc" "main" {
  default = true
}

data "aws_subnets" "all" {
  filter {
    name   = "vpc-id"
    values = [data.aws_vpc.main.id]
  }
}

resource "aws_lb" "front" {
  subnets = [data.aws_subnets.all.ids[0]]
  tags    = { network = cidrsubnet(data.aws_vpc.main.cidr_block, 8, 1) }
}

resource "aws_lb_target_group" "pool" {
  for_each = { for s in var.services : s.name => s.tags... }
  name     = each.key
  vpc_id   = data.aws_vpc.main.id
  port     = 80
  protocol = "HTTP"
  tags     = { first = each.value[0][0] } # want: fault cannot_plan

  health_check {
    path = "/health"
  }
}

resource "aws_lb_listener" "front" {
  for_each          = aws_lb_target_group.pool
  load_balancer_arn = aws_lb.front.arn

  default_action {
    type             = "forward"
    target_group_arn = each.value.arn
  }
}

resource "aws_security_group" "out" {
  dynamic "egress" {
    for_each = var.services
    content {
      protocol  = "tcp"
      from_port = egress.value.port
      to_port   = egress.value.port
    }
  }
}

resource "aws_security_group_rule" "in" {
  for_each          = var.services
  security_group_id = aws_security_group.out.id
  type              = "ingress"
  protocol          = "tcp"
  from_port         = each.value.port
  to_port           = each.value.port
  cidr_blocks       = ["${each.value.address}/32"] # want: fault cannot_plan
}
