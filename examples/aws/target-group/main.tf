variable "services" {
  type = map(object({ address = string, port = number }))
}

variable "service_name" {
  type = string
}

variable "vpc_id" {
  type = string
}

resource "aws_lb_target_group" "service" {
  name        = var.service_name
  vpc_id      = var.vpc_id
  target_type = "ip"
  protocol    = "HTTP"
  port        = 80
}

resource "aws_lb_target_group_attachment" "instance" {
  for_each = { for s in var.services : "${s.address}:${s.port}" => s }

  target_group_arn = aws_lb_target_group.service.arn
  target_id        = each.value.address
  port             = each.value.port
}
