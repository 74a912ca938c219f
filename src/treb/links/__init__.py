"""Links between rows that nobody stated: finding groups and an order, and what a series says of its gaps."""
