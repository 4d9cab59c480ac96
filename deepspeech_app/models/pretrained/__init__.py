"""A published speech encoder under our head and a CTC layer."""
