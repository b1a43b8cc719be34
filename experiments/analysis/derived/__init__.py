"""What is made of the scores for the eye, and enters no test."""
