"""What is to be sent and when: workloads from TOML, and arrivals from traces."""
