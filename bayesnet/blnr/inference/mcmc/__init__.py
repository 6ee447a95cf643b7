"""The conditional updates of BLNR's sampler."""
