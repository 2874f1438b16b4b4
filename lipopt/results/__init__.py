"""What every kind of proof returns: an interval, its summary in words, and the record of its verification."""
