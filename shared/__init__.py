"""What the coordinator and the institutions must agree on."""
