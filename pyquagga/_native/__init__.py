"""Loading and declaring C interfaces."""
