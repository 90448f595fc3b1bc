"""What carries out each effect. performers.py has the table."""
