"""What is particular to training a policy on actions."""
