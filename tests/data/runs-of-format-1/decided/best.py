def value():
    return -2000000.0
