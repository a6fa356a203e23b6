"""Work that a replica does by itself: publishing events, firing schedules and purging old runs."""
