"""Really uses torch and its extensions on this node, in small exercises, and says why one fails."""
