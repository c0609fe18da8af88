"""From a feed's bytes to its records as text: CSV, XML or JSON. What the records mean is in `formats`."""
