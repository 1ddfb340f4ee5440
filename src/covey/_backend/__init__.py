"""Where and how work runs: namespaces, devices, transfers, the memory budget and threads."""
