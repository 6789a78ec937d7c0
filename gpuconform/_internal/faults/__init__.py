"""From the text of an error to a finding."""
