"""A collector that reads and writes a plant's OPC UA server. It needs the `opcua` extra."""
