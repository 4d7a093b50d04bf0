"""What a call does to speech around its codecs: rooms, noise, filters, levels and lost packets."""
