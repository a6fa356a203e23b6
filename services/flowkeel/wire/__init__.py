"""What both ends of a gRPC call share: errors, enums, channel options and batched streams."""
