"""Everything that knows NVFlare: the components of a job, and how a job is exported and simulated. Start at `steps`.

Kits allow the components by their dotted paths, so `adder`, `aggregator`, `controller`, `executor`, `filters`, `keys`,
`requests` and `turnstile` must keep their names, and so must the classes in them.
"""
