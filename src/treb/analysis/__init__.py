"""From the analyses of several completed tables to the tables of one paper."""
