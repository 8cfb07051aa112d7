"""What a program costs each device."""
