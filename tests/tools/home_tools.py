"""Twenty tools for a home, in the shapes that Home Assistant sends: none of them is `strict`."""

TEXT = {"type": "string"}
WHOLE = {"type": "integer", "minimum": 0}
PERCENT = {"type": "integer", "minimum": 0, "maximum": 100}
KINDS = ["blind", "curtain", "door", "garage", "outlet", "speaker", "switch", "tv", "window"]
WHERE = {"name": TEXT, "area": TEXT, "floor": TEXT}
DEVICE = {
    **WHERE,
    "domain": {"type": "array", "items": TEXT},
    "device_class": {"type": "array", "items": {"type": "string", "enum": KINDS}},
}
LENGTH = {"hours": WHOLE, "minutes": WHOLE, "seconds": WHOLE}
SOME_LENGTH = {"anyOf": [{"required": [unit]} for unit in LENGTH]}


def text_as(form):
    return {"type": "string", "format": form}


def tool(name, description, properties, required=(), **keywords):
    parameters = {"type": "object", "properties": properties, "required": [*required], **keywords}
    return {
        "type": "function",
        "name": name,
        "description": description,
        "parameters": parameters,
        "strict": False,
    }


RGB = {"type": "array", "items": {"type": "number"}, "minItems": 3, "maxItems": 3, "format": "RGB"}
ROOMS = {"type": "array", "items": {"enum": ["hall", "kitchen", "study"]}, "uniqueItems": True}
STEP = {"anyOf": [{"type": "string", "enum": ["up", "down"]}, {**PERCENT, "minimum": -100}]}

HOME_TOOLS = [
    tool("HassTurnOn", "Switches a device on, or opens it", DEVICE),
    tool("HassTurnOff", "Switches a device off, or closes it", DEVICE),
    tool("HassLightSet", "Sets a light", {**WHERE, "color": TEXT, "brightness": PERCENT}),
    tool("HassSetPosition", "Moves a cover", {**DEVICE, "position": PERCENT}, ["position"]),
    tool("HassStartTimer", "Starts a timer", {**LENGTH, "name": TEXT}, **SOME_LENGTH),
    tool("HassIncreaseTimer", "Adds time to a timer", {**LENGTH, "name": TEXT}, **SOME_LENGTH),
    tool("HassCancelAllTimers", "Ends every timer", {"area": TEXT}),
    tool("HassSetVolume", "Sets a volume", {**WHERE, "volume_level": PERCENT}, ["volume_level"]),
    tool("HassSetVolumeRelative", "Changes a volume", {"volume_step": STEP}, ["volume_step"]),
    tool("HassMediaPause", "Pauses a player", WHERE),
    tool("HassClimateSetTemperature", "Sets the heating", {"temperature": {"type": "number"}}),
    tool("HassListAddItem", "Adds to a list", {"item": TEXT, "name": TEXT}, ["item", "name"]),
    tool("HassBroadcast", "Says something in every room", {"message": TEXT}, ["message"]),
    tool("GetLiveContext", "Gives the state of every device", {}),
    tool("paint_lamp", "Colours a lamp", {"lamp": text_as("entity_id"), "colour": RGB}, ["lamp"]),
    tool("wake_me", "Sets an alarm", {"day": text_as("date"), "at": text_as("time")}, ["at"]),
    tool("clean_rooms", "Sends the vacuum out", {"rooms": ROOMS}, ["rooms"]),
    tool("read_out", "Speaks", {"text": text_as("jinja2"), "language": text_as("RFC 5646")}),
    tool("back_up", "Makes a backup", {"to": {"type": "string", "pattern": r"^(?:\/disk|\w+)$"}}),
    tool(
        "notify_phone",
        "Sends a notification",
        {
            "data": {"type": "object", "additionalProperties": True},
            "title": {"type": "string", "nullable": True, "default": None},
            "target": {},
        },
    ),
]
