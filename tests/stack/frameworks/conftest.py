from tests.support import offline

offline.switch_off()
