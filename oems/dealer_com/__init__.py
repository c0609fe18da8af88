"""Dealer.com, the platform behind many dealers' own sites."""
