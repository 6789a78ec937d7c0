"""From a report to text. It reads no rules, so a stored report always reads the same."""
