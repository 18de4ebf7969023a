"""The torch.compile backend inside other people's libraries."""
