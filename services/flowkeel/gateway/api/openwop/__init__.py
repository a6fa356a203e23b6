"""The routes that the OpenWOP standard defines."""
