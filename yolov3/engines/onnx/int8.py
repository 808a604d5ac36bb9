def quantised_network(*a):
    pass
