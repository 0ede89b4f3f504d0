"""The public verbs for one scan: read, run, write. Import them from `holdstill`."""
