package pytorch

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func TestGroupThatWasCreatedAgainLosesItsPast(t *testing.T) {
	other := report.Collective{Group: "1", Sequence: 7, Name: "barrier"}
	again := report.Collective{Group: "0", Sequence: 1, Name: "broadcast"}
	assert.Equal(t, []report.Collective{other, again, again}, ofLivingGroups([]report.Collective{
		{Group: "0", Sequence: 1, Name: "all_reduce", Finished: true}, other, {Group: "0", Sequence: 2, Name: "barrier", Finished: true},
		again, again, // a coalesced collective has several entries
	}))
}
