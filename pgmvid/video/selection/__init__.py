"""Active inference on video: which object hypotheses to switch on."""
