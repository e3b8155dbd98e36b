"""Tables as blocks of known length: finding, reading, checking and encoding them."""
