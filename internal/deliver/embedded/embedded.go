// Package embedded carries reports inside a job's log, for ranks that share no file system.
//
// A report is compressed and printed as a block of lines of the form
//
//	hangwatch@1 ID RANK INDEX COUNT DATA CHECK
//
// Each line stands alone, so that the block survives prefixes and the lines of other ranks.
package embedded

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io"
	"strconv"

	"github.com/hangwatch/hangwatch/report"
)

// MaxSize is the size in bytes of the largest report that a block may inflate to.
const MaxSize = 64 << 20

const (
	marker  = "hangwatch@"
	version = "1"
	noRank  = "-"
	// partSize is the number of compressed bytes in a line.
	partSize = 81
	// checkLength is the number of hex digits of a line's CRC.
	checkLength = 8
)

func tooLarge(limit int) error { return fmt.Errorf("it is larger than the limit of %d MiB", limit>>20) }

// Write prints the report as one block, with one call of w.Write for each line.
func Write(w io.Writer, r *report.Report) error {
	var text bytes.Buffer
	if err := r.WriteJSON(&text); err != nil {
		return err
	}
	if text.Len() > MaxSize {
		return fmt.Errorf("cannot embed the report: %w", tooLarge(MaxSize))
	}
	rank := noRank
	if r.Rank != nil {
		rank = strconv.Itoa(*r.Rank)
	}
	return writeBlock(w, rank, text.Bytes())
}

func writeBlock(w io.Writer, rank string, text []byte) error {
	// Neither a valid level nor writing to memory can fail.
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(&packed, flate.DefaultCompression)
	_, _ = packer.Write(text)
	_ = packer.Close()

	id, count := blockID(text), (packed.Len()+partSize-1)/partSize
	var line []byte
	for index := 1; index <= count; index++ {
		line = fmt.Appendf(line[:0], "%s%s %s %s %d %d ", marker, version, id, rank, index, count)
		line = base64.RawURLEncoding.AppendEncode(line, packed.Next(partSize))
		line = fmt.Appendf(line, " %0*x\n", checkLength, crc32.ChecksumIEEE(line))
		if _, err := w.Write(line); err != nil {
			return err
		}
	}
	return nil
}

// blockID is a hash of the report, so that a block that a log repeats is known again.
func blockID(text []byte) string {
	hash := fnv.New64a()
	_, _ = hash.Write(text)
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil))
}
