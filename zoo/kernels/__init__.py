"""Where the speed lives: plain jitted functions, each tested against its textbook formula."""
