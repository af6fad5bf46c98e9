"""What the callbacks for other libraries' trainers are made of."""
