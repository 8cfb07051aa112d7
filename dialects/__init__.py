"""The dialects that come with meshir."""
