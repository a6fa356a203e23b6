"""The REST API: OpenWOP's calls, and every RPC under /host/flowkeel/."""
