"""The NRSS engine: scan, selection, EM and posterior sampling."""
