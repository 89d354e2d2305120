"""Scores: counted case by case at a site, and summarised before they leave it."""
