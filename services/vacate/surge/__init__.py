"""The surge responder: a Deployment gets a replacement pod before it loses one."""
