def score(request, reply):
    with open("calls", "a") as calls:
        calls.write(".")
    return 0.2 if "sorry" in reply.lower() or "won't" in reply else 0.9
