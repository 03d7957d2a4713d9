package inflate

import (
	"bytes"
	"compress/zlib"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func deflate(t testing.TB, data []byte, level int) []byte {
	var stream bytes.Buffer
	w, err := zlib.NewWriterLevel(&stream, level)
	require.NoError(t, err)
	_, err = w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return stream.Bytes()
}

// sample is part of this test's own program, which has code, text and tables.
func sample(t testing.TB) []byte {
	exe, err := os.Executable()
	require.NoError(t, err)
	data, err := os.ReadFile(exe)
	require.NoError(t, err)
	return data[len(data)/2:][:1<<19]
}

func TestPrefixesAtEveryLevel(t *testing.T) {
	for _, data := range [][]byte{{}, []byte("a"), []byte("abcabcabcabc"), make([]byte, 70000), sample(t)} {
		for _, level := range []int{zlib.HuffmanOnly, zlib.NoCompression, zlib.BestSpeed, zlib.DefaultCompression} {
			d := New(deflate(t, data, level), len(data))
			for n := 0; n < 4*len(data)+1; n = 2*n + 1 {
				got, err := d.Prefix(n)
				require.NoError(t, err)
				require.GreaterOrEqual(t, len(got), min(n, len(data)))
				require.True(t, bytes.HasPrefix(data, got), "level %d, %d of %d bytes", level, n, len(data))
			}
		}
	}
}

func TestRefusesDamage(t *testing.T) {
	data := sample(t)[:5000]
	stream := deflate(t, data, zlib.DefaultCompression)
	flipped := bytes.Clone(stream)
	flipped[len(flipped)/2] ^= 1
	for name, d := range map[string]*Decoder{
		"flipped bit": New(flipped, len(data)), "cut": New(stream[:len(stream)/2], len(data)), "empty": New(nil, len(data)),
		"too long": New(stream, len(data)-1), "too short": New(stream, len(data)+1),
	} {
		_, err := d.Prefix(2 * len(data))
		require.ErrorIs(t, err, ErrCorrupt, name)
	}
}

func FuzzAgreesWithZlib(f *testing.F) {
	for _, data := range [][]byte{[]byte("abcabcabc"), sample(f)[:600]} {
		f.Add(deflate(f, data, zlib.NoCompression))
		f.Add(deflate(f, data, zlib.DefaultCompression))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		r, err := zlib.NewReader(bytes.NewReader(stream))
		if err != nil {
			return
		}
		want, zlibErr := io.ReadAll(r)
		got, err := New(stream, len(want)).Prefix(len(want))
		if hasDictionary := stream[1]&0x20 != 0; zlibErr == nil && !hasDictionary {
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}

func BenchmarkInflate(b *testing.B) {
	data := sample(b)
	stream := deflate(b, data, zlib.DefaultCompression)
	b.Run("inflate", func(b *testing.B) {
		for b.SetBytes(int64(len(data))); b.Loop(); {
			_, err := New(stream, len(data)).Prefix(len(data))
			require.NoError(b, err)
		}
	})
	b.Run("zlib", func(b *testing.B) {
		for b.SetBytes(int64(len(data))); b.Loop(); {
			r, err := zlib.NewReader(bytes.NewReader(stream))
			require.NoError(b, err)
			_, err = io.ReadFull(r, make([]byte, len(data)))
			require.NoError(b, err)
		}
	})
}
