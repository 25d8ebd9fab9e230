def value():
    return -6
