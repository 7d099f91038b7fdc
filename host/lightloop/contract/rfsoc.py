"""What an RFSoC 4x2's bitstream and its driver agree on about the RF converters."""

CONTROL_BASE, CONTROL_BYTES = 0xA004_0000, 0x4_0000  # the RF Data Converter's registers
REFERENCE_MHZ = 491.52  # from the LMX2594s to the tiles' PLLs
