def page(o):
    return ""
