"""What the tiers of a federation compute, but for gradients. Nothing here needs torch."""
