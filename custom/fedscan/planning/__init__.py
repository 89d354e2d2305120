"""One plan for all sites, from a study and the sites' summaries. The server runs it, so nothing here imports torch."""
