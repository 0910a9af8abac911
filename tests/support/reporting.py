"""Stand-ins that keep what trackers and policies report."""


class Log:
    def __init__(self):
        self.lines = []

    def info(self, message):
        self.lines.append(message)


class Recorder:
    def __init__(self):
        self.values = []

    def notify(self, value):
        self.values.append(value)
