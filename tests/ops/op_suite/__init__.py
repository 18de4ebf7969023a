"""PyTorch's own samples for each of its ops and modules, through tracefold. See `./dev ops --help`."""
