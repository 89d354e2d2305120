"""Everything that knows NVFlare: the components of a job, and how a job is exported and simulated."""
