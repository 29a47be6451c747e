tag = "lb"
