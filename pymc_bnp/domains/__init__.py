"""Where x lives: users' inputs as numbers, their scaling, and the bases on them."""
